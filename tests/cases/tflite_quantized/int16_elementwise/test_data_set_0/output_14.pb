J€…b˜`Re”ag¤W{wOQ“\\5 W¯8ásËÖp¹w¹w
1>\;^/¡GúbétEîY½	G:»­C·goVG·l&]GÖV¶$cB@h‚RG_ývXaÖeª<'B+GÊh¶é
8&w‡¹w¸_³Y¹w?¹w„$Â(J&
J÷u›J11ù!{qv\sGGûpÆ\¹wpj$
î	an˜¡ÇYE	–+éMGGŸn¬\i ±w:4Ã¹wm	Ý)¬SG1.ÊL¹w"vP[{kôaÿH¾v°ª,/aojMOv @o%“NB<Yt7¹wbês¹w4Z>vsi3ð8otd\¹wÈr¹w†vm/]WæsWo¼TEoA¹wt@ô>¾@‘^Qo&þtGG¨	4G€U³l¸@3Èi"_Ìk¼c«w§Ö]R`¸@¹wsÓlú_UZ	ô±%à	GøiÕG¬3îqrã~2O9?u›WE¹w]G6OùL“Ù5Ê	GŽ	\7Ã+¹w¼m9(s	6Ìv{gŒ"Ø @Ç4+C‘H’¦ZÈb¹w¹wy
G[O1v"ZQ¹wM6ÔYltµ
#c_efÕArGìf[nr|>GVëk:¿¸Q¹w-!qpO@\›	GàIärH;Gô%mq‰l“[=ª2½v#d¥9Z­=:	 _&ËY8#é!ÀGÞtË
Ìr‹cV|	a¹wó]=T?‡"Gâ<×-Eq/Ä1+M-hÊPæ(÷ÖZÔ(eZaFÑr´O-TëbÙ;.O‚4ZvK²Eee·4=BÖh–=L;ñr•43Gà^¢pVf÷pÍ&¹s¤DihRp¶#§UJd€j9¹w°VTwXCjL¢5Ì%3(ˆw)6¹w¹wÃe¹w¥jþþ¶Gb-jiE-¹w,oØM¯Nv"‰ijþG·
<\‡uë4	³,n^Èt1Ç3„OÃu&Ý[!)ƒkSZ!1sìrw!#§GîkyVŒ@m@¹wæsƒ2U{jc@GŒ7¦oW§cÂWbñ1fÖ·U¹w¹w”K¡*¹w¹wÊ5 ¬qänG£vÙT“¹w>1ÞéG<-ðu² 0O¦¸g>ÊaÉe‹/NsªjäÆ^³/Ö¡w®D€î;¹wMðm/„Sç%{_I$˜N¥vk$_¹wV.JUO»tä#\_6>¶w–q´[bq¹w:þ6Íc|&Mv£`l·(Ou>ÓK™Q¹wq¹wUmzv™aG)ÖÐ;¹w¹ww'Óvù94¹wÞ
Ocûee4¥!êo/“*øspñ
G<f-qOB€Gü=(MZRGækÆµTOVwÒ$k|á	×dº5e`Á=+rÚ"Ô#$wì\ÐYªZG¹w'(r	GxVd<²3ŽbÈ:¾.ã.1rÆX‰p/AQ	`&ÊM×k;)õ4ùfec¹ww]÷G‹)(iÇO \°m¬Y÷ebÉ xK£9¿dÒ8W¯E¸"°Gá'DG°hbG´BäŠwGÉjYÝ)­m–w÷I^(XGª6°V†U8`Fv)(k“WŸÌP½E÷têAt6š™DÂlp4ý$7_¹wÄÏ;IuÑ%:i¹wÿqÓ(-:bÓG%$qáooMØFLO¬wWhh0"Ï#³bL-î@O=$c€IëBM¤jM÷	¦”ªuÚq<8hqwêh}uG²#ek¹wÐ!<¾M4¾vj,^ LjM¼
Cgs×S—M¹w1ü	ýPq\6'}ÄN®Ìl2YþY+‡v